// Under `--watch` the page reloads itself. The address keeps the view, and the focus is carried over.

const QUIET_MILLISECONDS = 1500;
const FOCUSABLE = "a, button, input, select, summary, [tabindex]";
const CARRIED = `verihub ${location.pathname}`;

function startLive() {
  const badge = byId("live");
  const due = performance.now() + 1000 * reloadSeconds;
  let [lastTouched, isHeld, isLeaving] = [-Infinity, false, false];
  for (const name of ["keydown", "input", "pointerdown"]) addEventListener(name, () => (lastTouched = performance.now()));

  // A reload would lose each of these. A browser that cannot tell whether a list is open takes a focused one to be.
  function pause() {
    const openList = CSS.supports("selector(:open)") ? "select:open" : "select:focus";
    if (address.params.has("paused")) return "paused";
    if (document.querySelector(openList)) return "paused while you choose";
    if (String(getSelection()) && !document.activeElement.matches("input")) return "paused while text is selected";
    const isBusy = isHeld || performance.now() - lastTouched < QUIET_MILLISECONDS;
    return isBusy && performance.now() >= due ? "paused while you work" : null;
  }

  function tick() {
    const reason = pause();
    if (badge.textContent !== (reason ?? "live")) badge.textContent = reason ?? "live";
    badge.className = reason ? "tag error" : "tag right";
    badge.title = address.params.has("paused") ? "Go on reloading" : "Pause reloading";
    if (reason || isLeaving || performance.now() < due) return;
    isLeaving = true;
    carryFocus();
    location.reload();
  }

  addEventListener("pointermove", (event) => (isHeld = event.buttons > 0));
  for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => (isHeld = false));
  badge.addEventListener("click", () => go({ paused: address.params.has("paused") ? "" : "1" }, { replace: true }));
  setInterval(tick, 200);
}

function withStorage(use) {
  try {
    use(sessionStorage);
  } catch {
    // A sandboxed frame has no storage.
  }
}

function carryFocus() {
  const { activeElement: active } = document;
  const place = all(FOCUSABLE, byId(address.view)).indexOf(active);
  withStorage((storage) => storage.setItem(CARRIED, JSON.stringify({ place, selection: [active.selectionStart, active.selectionEnd] })));
}

// The last page of a watch does not reload, and takes the focus over too.
function restoreFocus() {
  withStorage((storage) => {
    const { place, selection } = JSON.parse(storage.getItem(CARRIED)) ?? {};
    storage.removeItem(CARRIED);
    const control = all(FOCUSABLE, byId(address.view))[place];
    control?.focus({ preventScroll: true });
    if (control?.type === "search") control.setSelectionRange(...selection);
  });
}
