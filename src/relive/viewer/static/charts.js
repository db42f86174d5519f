// The cursor on a chart, and the values under it.
function nearest(chart, column, wanted) {
  const distance = (point) => Math.abs(point[column] - wanted);
  return JSON.parse(chart.dataset.readings).reduce((best, point) => (distance(point) < distance(best) ? point : best));
}

function point(chart, [place, , where, text]) {
  const cursor = chart.querySelector(".cursor");
  cursor.hidden = false;
  cursor.style.left = `${100 * place}%`;
  chart.querySelector(".reading").textContent = `${chart.dataset.x} ${where}: ${text}`;
}

/** The reading of the chart under the pointer: its place, its x, and their texts. */
export function readingAt(event) {
  const plot = event.target.closest(".plot");
  if (!plot) return null;
  const { left, width } = plot.getBoundingClientRect();
  return nearest(plot.parentElement, 0, (event.clientX - left) / width);
}

export function showReading(event) {
  const reading = readingAt(event);
  if (reading) point(event.target.closest(".chart"), reading);
}

export function pointAll(x) {
  for (const chart of document.querySelectorAll("[data-readings]")) point(chart, nearest(chart, 1, x));
}
