// Following a run: fetch the page again now and then, and show what has changed.
import { Refusal, fetchElement, morph, tell } from "./morph.js";

const LEAST_MILLISECONDS = 2000;
const MOST_MILLISECONDS = 300_000; // an answer can span a laptop's sleep
// The wait is this many times as long as an answer takes, so the run hardly notices.
const REST = 30;
const live = document.getElementById("live");
const button = document.getElementById("follow");
let shown = live.innerHTML;
let shownQuery = location.search;
let navigations = 0;
let lastWorked = 0;

function show(fresh) {
  shown = fresh.innerHTML;
  morph(live, fresh);
  report();
  document.dispatchEvent(new Event("morphed"));
}

/** Follow a link to another view of this page, without losing one's place in it. */
export async function goInPlace(address, link) {
  const section = [...live.children].find((child) => child.contains(link));
  const navigation = ++navigations;
  live.ariaBusy = true;
  const fresh = await fetchElement(address, "live").catch(() => location.assign(address));
  if (!fresh || navigation !== navigations) return;
  live.ariaBusy = null;
  history.pushState(null, "", address);
  shownQuery = location.search;
  const turnsPage = link.rel;
  show(fresh);
  const sort = document.querySelector(".filter [name=sort]");
  const value = address.searchParams.get("sort");
  if (sort) Object.assign(sort, { value, disabled: !value });
  if (turnsPage && section.getBoundingClientRect().top < 0) section.scrollIntoView();
}

/** Whether showing `fresh` could move or remove what the reader is using. */
function wouldDisturb(fresh) {
  const selection = getSelection();
  const inUse = [...live.querySelectorAll("details[open], [id]:focus-within")];
  return (
    live.querySelector("tbody tr:is(:hover, :focus-within) a") ||
    (!selection.isCollapsed && selection.containsNode(live, true)) ||
    inUse.some(({ id }) => !fresh.ownerDocument.getElementById(id))
  );
}

function offer(fresh) {
  const rows = [...fresh.querySelectorAll("tr[id]")].filter(({ id }) => !document.getElementById(id));
  const news = rows.length ? `${rows.length} new row${rows.length > 1 ? "s" : ""}` : "Newer data";
  report("Waiting", `${news}. This page holds still while you use it.`, () => show(fresh));
}

/** The button names any `state` that keeps the page from following, and a notice explains it. */
function report(state, explanation, action) {
  const following = button.ariaPressed === "true";
  button.textContent = following ? (state ?? "Following") : "Paused";
  button.className = following && state ? (action ? "waiting" : "stalled") : "";
  tell(explanation, action);
}

async function refresh() {
  const [start, navigation, address] = [performance.now(), navigations, new URL(location)];
  for (const pin of new URLSearchParams(live.dataset.pinned)) address.searchParams.set(...pin);
  const isWanted = () =>
    button.ariaPressed === "true" && navigation === navigations &&
    !document.hidden && !live.ariaBusy && !live.querySelector(":active");
  try {
    const fresh = isWanted() && (await fetchElement(address, "live"));
    if (!fresh || !isWanted()) return;
    if (fresh.innerHTML === shown) report();
    else if (wouldDisturb(fresh)) offer(fresh);
    else show(fresh);
  } catch (error) {
    const [state, cause] =
      error instanceof Refusal
        ? [error.status === 404 ? "No longer held" : "Cannot read", error.message]
        : ["Disconnected", "The viewer does not answer."];
    if (isWanted()) report(state, `${cause} This page shows what was there.`);
  } finally {
    rest(performance.now() - start);
  }
}

/** One slow answer, as while kernels compile or a snapshot is saved, is no reason for a long rest. */
function rest(worked) {
  const usual = Math.min(worked, lastWorked);
  lastWorked = worked;
  setTimeout(refresh, Math.min(Math.max(LEAST_MILLISECONDS, REST * usual), MOST_MILLISECONDS));
}

/** Put a change that the page has made already into its address. */
export function amendAddress(address) {
  history.replaceState(null, "", address);
  shownQuery = location.search;
}

export function follow() {
  addEventListener("popstate", () => location.search === shownQuery || location.reload());
  if (!("follows" in live.dataset)) return;
  button.hidden = false;
  button.ariaPressed = sessionStorage.getItem("following") ?? true;
  report();
  button.addEventListener("click", () => {
    button.ariaPressed = button.ariaPressed !== "true";
    sessionStorage.setItem("following", button.ariaPressed);
    report();
  });
  rest(performance.now());
}
