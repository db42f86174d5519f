// The slider of a buffer's episode. One step is asked for at a time, however fast it moves.
import { pointAll, readingAt } from "./charts.js";
import { amendAddress } from "./follow.js";
import { fetchElement, morph, tell } from "./morph.js";

const FRAMES_PER_SECOND = 15; // for a buffer that does not give its own
const element = (id) => document.getElementById(id);
const isPlaying = () => element("play").ariaPressed === "true";
const pause = (milliseconds) => new Promise((go) => setTimeout(go, milliseconds));
let wanted = new URL(location).searchParams.get("step");
let [loading, outdated] = [false, false];

function mark() {
  element("position").value = element("slider").value;
  pointAll(element("slider").valueAsNumber);
}

function moveTo(index) {
  const slider = element("slider");
  slider.value = index;
  wanted = slider.dataset.ids.split(",")[slider.value - slider.min];
  mark();
  catchUp();
}

/** The address of this page, at the wanted step. */
export function atStep(address) {
  if (!element("slider")) return address;
  for (const pin of new URLSearchParams(element("live").dataset.pinned)) address.searchParams.set(...pin);
  address.searchParams.set("step", wanted);
  return address;
}

/** Show the frames and values of a step at the same moment, or of the oldest if it has left. */
async function showStep(id) {
  const query = atStep(new URL(location)).searchParams;
  query.set("id", id);
  const fresh = await fetchElement(`/step?${query}`, "step");
  const sources = [...fresh.querySelectorAll("img")].map((image) => image.getAttribute("src"));
  await Promise.allSettled(sources.map((src) => Object.assign(new Image(), { src }).decode()));
  morph(element("step"), fresh);
  if (id === wanted) element("slider").value = fresh.dataset.index;
  mark();
}

async function catchUp() {
  outdated = true;
  if (loading) return;
  loading = true;
  const fps = Number(element("play").dataset.fps);
  const interval = 1000 / (fps > 0 ? fps : FRAMES_PER_SECOND);
  let owed = 0; // milliseconds of the recording that have passed and are not shown yet
  try {
    while (outdated) {
      const start = performance.now();
      outdated = false;
      await Promise.all([showStep(wanted), isPlaying() && pause(interval - owed)]);
      const slider = element("slider");
      if (slider.value === slider.max) setPlaying(false);
      if (!isPlaying()) continue;
      // With a rate of its own, a recording skips frames to keep time.
      owed = fps > 0 ? owed + performance.now() - start : 0;
      moveTo(slider.valueAsNumber + Math.max(1, Math.floor(owed / interval)));
      owed %= interval;
    }
    amendAddress(atStep(new URL(location)));
  } catch (error) {
    setPlaying(false);
    tell(error.status ? error.message : "The viewer does not answer.");
  } finally {
    loading = false;
  }
}

function setPlaying(playing) {
  element("play").ariaPressed = playing;
  element("play").textContent = playing ? "Pause" : "Play";
}

export function startPlayer() {
  if (!element("slider")) return;
  mark();
  document.addEventListener("morphed", () => {
    mark();
    catchUp();
  });
  document.addEventListener("input", () => moveTo(element("slider").value));
  document.addEventListener("click", (event) => {
    const [slider, reading] = [element("slider"), readingAt(event)];
    if (reading && getSelection().isCollapsed) moveTo(Math.round(reading[1]));
    if (event.target.id !== "play") return;
    setPlaying(!isPlaying());
    if (isPlaying()) moveTo(slider.value === slider.max ? slider.min : slider.value);
  });
}
