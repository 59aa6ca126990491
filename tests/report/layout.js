// The body of a function that returns the violations in the layout of the open page, as messages.
const TOLERANCE = 1; // pixels, for rounding
const violations = [];
const pageWidth = document.documentElement.clientWidth;

function describeElement(element) {
  const text = (element.value || element.textContent || element.alt || "").trim().replace(/\s+/g, " ");
  return `<${element.localName}> ${text.slice(0, 40)}`;
}

// Text for screen readers alone is kept in a box of one pixel.
function isVisible(element) {
  for (let parent = element; parent; parent = parent.parentElement) {
    const isClipped = getComputedStyle(parent).overflowX !== "visible";
    if (isClipped && parent.getBoundingClientRect().width <= 1) return false;
  }
  return element.checkVisibility({ visibilityProperty: true });
}

// A box for each line of each piece of text.
function collectTextBoxes() {
  const boxes = [];
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    if (!node.data.trim() || !isVisible(node.parentElement)) continue;
    const range = document.createRange();
    range.selectNodeContents(node);
    for (const box of range.getClientRects()) boxes.push({ node, element: node.parentElement, box });
  }
  return boxes;
}

// A line's box is taller than its letters, so those of tight lines may share their edges.
function areOverlapping(first, second) {
  const width = Math.min(first.right, second.right) - Math.max(first.left, second.left);
  const height = Math.min(first.bottom, second.bottom) - Math.max(first.top, second.top);
  return width > TOLERANCE && height > Math.min(first.height, second.height) / 3;
}

// A control does not report that it truncates its value, so measure a copy that is free to grow.
function measureRequiredWidth(control) {
  if (["number", "text"].includes(control.type)) return control.scrollWidth;
  const copy = control.cloneNode(true);
  if (control.options) copy.replaceChildren(new Option(control.selectedOptions[0].text));
  copy.style.cssText = "position: fixed; inset: 0 auto auto 0; width: max-content; max-width: none";
  control.after(copy);
  const width = copy.offsetWidth;
  copy.remove();
  return width;
}

if (document.documentElement.scrollWidth > pageWidth) violations.push("scrolls sideways: the page");

const elements = [...document.body.querySelectorAll("*")].filter(isVisible);
for (const element of elements) {
  const style = getComputedStyle(element);
  if (element.matches("input, select")) {
    const showsText = style.color !== "rgba(0, 0, 0, 0)";
    if (showsText && measureRequiredWidth(element) > element.offsetWidth + TOLERANCE) violations.push(`clipped: ${describeElement(element)}`);
    continue;
  }
  if (style.overflowX !== "visible" && element.scrollWidth > element.clientWidth + TOLERANCE) {
    const scrolls = ["auto", "scroll"].includes(style.overflowX);
    violations.push(`${scrolls ? "scrolls sideways" : "clipped"}: ${describeElement(element)}`);
  }
  if (["hidden", "clip"].includes(style.overflowY) && element.scrollHeight > element.clientHeight + TOLERANCE) {
    violations.push(`clipped: ${describeElement(element)}`);
  }
}

const items = collectTextBoxes();
for (const element of elements.filter((element) => element.matches("input, img"))) {
  items.push({ node: element, element, box: element.getBoundingClientRect() });
}
items.sort((first, second) => first.box.top - second.box.top);
for (const [index, item] of items.entries()) {
  if (item.box.left < -TOLERANCE || item.box.right > pageWidth + TOLERANCE) violations.push(`overflows: ${describeElement(item.element)}`);
  for (const other of items.slice(index + 1)) {
    if (other.box.top >= item.box.bottom) break;
    if (other.node !== item.node && areOverlapping(item.box, other.box)) {
      violations.push(`overlaps: ${describeElement(item.element)} and ${describeElement(other.element)}`);
    }
  }
}
return [...new Set(violations)];
