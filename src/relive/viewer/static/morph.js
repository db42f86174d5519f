// Changing a page in place. An element with an id stays the same element, and so keeps its state.
const notice = document.getElementById("notice");

/** An answer that is an error page. `message` is what that page says. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The element with this id in the page at `address`. */
export async function fetchElement(address, id) {
  const response = await fetch(address);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.ok) return page.getElementById(id);
  const message = page.querySelector("#problem, #mistake")?.textContent ?? response.statusText;
  throw new Refusal(response.status, message);
}

/** Say something where it is in sight however far the page is scrolled. No text hides it. */
export function tell(text = "", action = null) {
  const [status, button] = notice.children;
  notice.hidden = !text;
  if (status.textContent !== text) status.textContent = text;
  Object.assign(button, { hidden: !action, onclick: action });
}

// The reader sets these, and scripts fill the elements marked `data-own`.
const READERS_OWN = { open: "details", selected: "option", value: "#slider" };

/** Make `element` like `fresh`, and keep what the reader is at where it is on the screen. */
export function morph(element, fresh) {
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  const anchor = [focused, [...element.querySelectorAll(":hover")].at(-1)].find(isInSight);
  const top = anchor?.getBoundingClientRect().top;
  Object.assign(element.dataset, fresh.dataset);
  Idiomorph.morph(element, [...fresh.childNodes], {
    morphStyle: "innerHTML",
    callbacks: {
      beforeNodeMorphed: (old, wanted) => !(isOwn(old) && isOwn(wanted)),
      beforeAttributeUpdated: (name, old) => !(name in READERS_OWN && old.matches(READERS_OWN[name])),
    },
  });
  if (focused?.isConnected) focused.focus({ preventScroll: true }); // some browsers drop it in a move
  if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

const isOwn = (node) => node.hasAttribute?.("data-own");

function isInSight(element) {
  const box = element?.getBoundingClientRect();
  return box && box.bottom > 0 && box.top < innerHeight;
}
