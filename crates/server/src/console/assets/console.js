// Keeps a page up to date, and makes its Copy buttons work. Every page works without this.

/** Changes that come closer together than this, in milliseconds, are shown as one. */
const FRAME = 400;

/** @param {number} milliseconds */
const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

/** The forms that the user has touched, which are never redrawn or removed. @type {Set<Node>} */
const touched = new Set();

/** Whether a form has been sent. Its own change must not reload the page while the answer is on its way. */
let leaving = false;

/** For this many milliseconds after a form was sent, none is sent again. */
const SECOND_PRESS = 5000;
let sentAt = -Infinity;

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function isSame(old, fresh) {
  return old.nodeName === fresh.nodeName && (!(old instanceof Element && fresh instanceof Element) || old.getAttribute("id") === fresh.getAttribute("id"));
}

/**
 * Makes `old` like `fresh` in place, so that focus, selection, scrolling and open disclosures stay.
 * @param {Node} old
 * @param {Node} fresh
 */
function morph(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (touched.has(old)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    let match = next;
    while (match && !isSame(match, child)) match = child instanceof Element && child.hasAttribute("id") ? match.nextSibling : null;
    if (!match) {
      old.insertBefore(child, next);
      continue;
    }
    // Moving an element would take its focus, so what stands before it goes.
    while (next && next !== match) next = remove(next);
    next = match.nextSibling;
    morph(match, child);
  }
  while (next) next = remove(next);
}

/**
 * @param {ChildNode} node
 * @returns {ChildNode | null} The node after it.
 */
function remove(node) {
  const after = node.nextSibling;
  if (![...touched].some((form) => node.contains(form))) node.remove();
  return after;
}

/**
 * Waits until the page may have changed.
 * @param {DOMStringMap} live
 */
async function change({ feed, every }) {
  const limit = Number(every ?? 60) * 1000;
  if (feed) await fetch(feed, { signal: AbortSignal.timeout(limit) }).catch(() => undefined);
  else await pause(limit);
}

/** @param {HTMLElement} main */
async function follow(main) {
  const offline = document.getElementById("offline");
  while (offline && (main.dataset.feed || main.dataset.every)) {
    await Promise.all([change(main.dataset), pause(FRAME)]);
    // A browser has few connections for one server, and a hidden tab must not hold one.
    while (document.hidden) await new Promise((done) => document.addEventListener("visibilitychange", done, { once: true }));
    if (leaving) return;
    try {
      const reply = await fetch(location.href);
      if (leaving) return;
      if (reply.status >= 500) throw new Error(reply.statusText);
      // The session has ended, or what the page showed is gone.
      if (!reply.ok || reply.redirected) {
        if (touched.size === 0) location.reload();
        else offline.textContent = "No longer up to date";
        return;
      }
      const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
      if (fresh) morph(main, fresh);
      offline.textContent = "";
    } catch {
      offline.textContent = "Reconnecting…";
      await pause(2000);
    }
  }
}

/** @param {Element} button */
async function copy(button) {
  const code = button.parentElement?.querySelector("code");
  if (!code) return;
  getSelection()?.selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent ?? "");
    button.textContent = "Copied";
  } catch {
    // Browsers give no clipboard to a page that came over plain HTTP.
    button.textContent = "Selected";
  }
  await pause(2000);
  button.textContent = "Copy";
}

document.addEventListener("input", ({ target }) => {
  const form = target instanceof Element && target.closest("form");
  if (form) touched.add(form);
});
document.addEventListener("submit", (event) => {
  // Enter pressed twice would send the form twice, and show only the second answer.
  if (event.timeStamp - sentAt < SECOND_PRESS) return event.preventDefault();
  sentAt = event.timeStamp;
  leaving = true;
  event.submitter?.setAttribute("aria-busy", "true");
});
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) location.reload();
});
document.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.hasAttribute("data-copy")) void copy(target);
});
const main = document.querySelector("main");
if (main) void follow(main);
