// The moment that all the charts' legends show, which a pointer or the keyboard chooses.

/** `at` is null for the present. */
export const cursor = { at: null };

const KEY_STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity };

export function followCharts(redraw) {
  const move = (at) => at === cursor.at || ((cursor.at = at), redraw());
  const plotOf = ({ target }) => target.closest?.("[data-from]");

  document.addEventListener("pointermove", (event) => {
    const plot = plotOf(event);
    if (!plot) return document.activeElement.matches("[data-from]:focus-visible") || move(null);
    const [box, from, until] = [plot.getBoundingClientRect(), Number(plot.dataset.from), Number(plot.dataset.until)];
    move(Math.round(from + ((event.clientX - box.left) / box.width) * (until - from)));
  });
  // A finger that lifts, or begins to scroll, sends no further move.
  for (const type of ["pointerup", "pointercancel"]) document.addEventListener(type, (event) => event.pointerType === "mouse" || move(null));
  document.addEventListener("focusout", (event) => plotOf(event) && move(null));
  document.addEventListener("keydown", (event) => {
    const plot = plotOf(event);
    if (!plot || !(event.key in KEY_STEPS)) return;
    event.preventDefault();
    const [first, now, at] = ["min", "max", "now"].map((name) => Number(plot.getAttribute(`aria-value${name}`)));
    const next = Math.max(first, at + KEY_STEPS[event.key] * Number(plot.dataset.step));
    move(next < now ? next : null);
  });
}
