// Dragging, pinching, the wheel and the keyboard, as moves along a time axis.

/** `pan(pixels)` moves the content right, `zoom(factor, x)` widens the range, `point(x)` hovers. */
export function followGestures(canvas, { pan, zoom, point = () => {}, press = () => {} }) {
  const fingers = new Map();
  const spread = () => Math.max(Math.max(...fingers.values()) - Math.min(...fingers.values()), 20);
  const on = (name, handle) => canvas.addEventListener(name, handle, { passive: false });
  on("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    fingers.set(event.pointerId, event.offsetX);
    press(event.offsetX);
    point(event.offsetX);
  });
  on("pointermove", (event) => {
    if (!fingers.has(event.pointerId)) return point(event.offsetX);
    const [before, moved] = [spread(), event.offsetX - fingers.get(event.pointerId)];
    fingers.set(event.pointerId, event.offsetX);
    if (fingers.size > 1)
      zoom(before / spread(), [...fingers.values()].reduce((a, b) => a + b) / fingers.size);
    else if (moved) pan(moved);
  });
  for (const name of ["pointerup", "pointercancel"])
    on(name, (event) => fingers.delete(event.pointerId));
  on("pointerleave", (event) => event.pointerType === "mouse" && point(null));
  on("dblclick", (event) => zoom(1 / 4, event.offsetX));
  // A plain wheel scrolls the page, as everywhere else.
  on("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(2 ** Math.max(Math.min(event.deltaY / 100, 1), -1), event.offsetX);
  });
  on("keydown", (event) => {
    const step = canvas.clientWidth / 4;
    const action = {
      ArrowLeft: () => pan(step),
      ArrowRight: () => pan(-step),
      "+": () => zoom(0.5),
      "=": () => zoom(0.5),
      "-": () => zoom(2),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}
