// Builds the page from nodes, never from markup, so that a name is always text.

const SVG = new Set(["svg", "path", "line", "rect", "text"]);

/** h("td.number", {title}, "text", child, [more]). What is null or false is left out. */
export function h(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  for (const each of contents.flat(Infinity).filter(isGiven)) {
    if (each.constructor !== Object) node.append(each);
    else for (const [name, value] of Object.entries(each)) if (isGiven(value)) node.setAttribute(name, value);
  }
  return node;
}

/** Makes a node's children like these. It changes them in place, which keeps focus, selection and scrolling. */
export function update(parent, wanted) {
  const focused = document.activeElement;
  match(parent, wanted);
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** A child with a data-key stays the same node when it moves, as a row does when its table is sorted again. */
function match(parent, wanted) {
  wanted.forEach((next, index) => {
    const key = next.dataset?.key;
    const known = key !== undefined && [...parent.children].slice(index).find((child) => child.dataset.key === key);
    const isNew = key !== undefined && !known;
    if (isNew || (known && known !== parent.childNodes[index])) parent.insertBefore(known || next, parent.childNodes[index] ?? null);
    const node = parent.childNodes[index];
    if (isNew) return;
    if (!node) parent.append(next);
    else if (node.nodeName !== next.nodeName) node.replaceWith(next);
    else if (node.nodeType === Node.TEXT_NODE) node.data === next.data || (node.data = next.data);
    else {
      for (const name of node.getAttributeNames()) if (!next.hasAttribute(name)) node.removeAttribute(name);
      for (const { name, value } of next.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
      if (node.nodeName === "INPUT" && node !== document.activeElement) node.value = next.value;
      match(node, [...next.childNodes]);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function isGiven(value) {
  return value !== null && value !== undefined && value !== false;
}
