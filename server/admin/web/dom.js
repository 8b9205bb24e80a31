// Building elements. Strings only ever become text nodes.

/** @typedef {Node | string | number | false | null | undefined} Child */

/** @param {Child[]} children */
const nodesOf = (children) => children.flatMap((child) => (child === false || child == null ? [] : child instanceof Node ? child : String(child)))

/**
 * @template {Element} E
 * @param {E} element @param {Record<string, any>} attributes Those whose names start with "on" are event listeners. @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) element.addEventListener(name.slice(2), value)
    else if (value !== false && value != null) element.setAttribute(name, value === true ? '' : value)
  }
  return fill(element, ...children)
}

/** @template {Element} E @param {E} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren(...nodesOf(children))
  return element
}

/** @template {keyof HTMLElementTagNameMap} K @param {K} tag @param {Record<string, any>} [attributes] @param {Child[]} children */
export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children)

/** @param {string} tag @param {Record<string, any>} attributes @param {Child[]} children */
export const svg = (tag, attributes, ...children) => build(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children)

/** Gives an element these children, and leaves in place those that it has: a button that is moved loses its focus and its click. @param {Element} parent @param {Element[]} children */
export function arrange(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove()
  for (const [i, child] of children.entries()) if (parent.children[i] !== child) parent.insertBefore(child, parent.children[i] ?? null)
}

/** Runs work now, and again after each pause while the tab is visible. @param {number} ms @param {AbortSignal} signal @param {() => Promise<unknown>} work */
export async function every(ms, signal, work) {
  while (!signal.aborted) {
    await work()
    await new Promise((resolve) => setTimeout(resolve, ms))
    if (document.hidden) await new Promise((resolve) => document.addEventListener('visibilitychange', resolve, { once: true }))
  }
}
