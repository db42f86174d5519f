// Every page works without this. It adds following a run, the slider, readings and a few keys.
import { showReading } from "./charts.js";
import { follow, goInPlace } from "./follow.js";
import { atStep, startPlayer } from "./player.js";

const KEYS = {
  s: "#q",
  "/": "#where",
  "[": "a[rel=prev]",
  "]": "a[rel=next]",
  ".": "#notice:not([hidden]) button:not([hidden])",
};

follow();
startPlayer();
document.addEventListener("pointermove", showReading);
// A match can lie far down in the turn that a search leads to.
addEventListener("load", () => {
  const isArrival = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  const marks = isArrival ? [...document.querySelectorAll(":target mark")] : [];
  marks.find((mark) => mark.offsetParent)?.scrollIntoView({ block: "center" });
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  goInPlace(atStep(new URL(link.href)), link);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input[type=search], select")) return;
  const target = event.key in KEYS && document.querySelector(KEYS[event.key]);
  if (!target) return;
  event.preventDefault();
  if (!target.matches("button")) target.focus();
  if (target.matches("input")) target.select();
  else target.click();
});
