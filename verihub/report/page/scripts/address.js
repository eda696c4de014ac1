// The address, `#view?name=value`, is the page's only state. A control changes it, and everything is drawn from it.

const tabs = all("nav [data-view]");
const followers = [];
const address = { view: "", params: new URLSearchParams() };

function addressWith(changes, view = address.view) {
  const params = new URLSearchParams(address.params);
  for (const [name, value] of Object.entries({ at: "", ...changes })) {
    params.delete(name);
    for (const each of [value].flat()) if (each !== "") params.append(name, each);
  }
  return `#${view}${String(params) && "?"}${params}`;
}

// With `replace`, Back passes over the change, as it should for each letter of a word.
function go(changes, { replace = false } = {}) {
  const next = addressWith(changes);
  if (next === location.hash) return;
  history[replace ? "replaceState" : "pushState"](null, "", next);
  follow();
}

function follow() {
  const [name, ...query] = location.hash.slice(1).split("?");
  address.view = (tabs.find((tab) => tab.dataset.view === name) ?? tabs[0]).dataset.view;
  address.params = new URLSearchParams(query.join("?"));
  for (const tab of tabs) {
    const { view } = tab.dataset;
    byId(view).hidden = view !== address.view;
    tab.ariaCurrent = view === address.view ? "page" : null;
    tab.setAttribute("href", addressWith({}, view));
  }
  for (const follower of followers) follower();
  for (const details of all("details[data-key]")) details.open = shouldBeOpen(details);
}

// The address names only what differs from how the page was written.
function shouldBeOpen(details) {
  const { key } = details.dataset;
  details.startsOpen ??= details.open;
  return details.startsOpen ? !address.params.getAll("shut").includes(key) : address.params.getAll("open").includes(key);
}

function toggleOnClick(event) {
  const details = event.target.closest("summary")?.parentElement;
  if (!details?.dataset.key) return;
  event.preventDefault();
  const others = (name) => address.params.getAll(name).filter((key) => key !== details.dataset.key);
  const changes = { open: others("open"), shut: others("shut") };
  if (details.open === details.startsOpen) changes[details.open ? "shut" : "open"].push(details.dataset.key);
  go(changes);
}

function scrollToTarget() {
  byId(address.params.get("at"))?.scrollIntoView();
}

function startAddress() {
  document.addEventListener("click", toggleOnClick);
  addEventListener("hashchange", () => {
    follow();
    scrollToTarget();
  });
  for (const tab of tabs) tab.addEventListener("click", () => scrollTo(0, 0));
  follow();
  if (performance.getEntriesByType("navigation")[0]?.type !== "navigate") return; // The browser restores the place.
  const opened = all("details[data-key]", byId(address.view)).find((each) => each.open && !each.startsOpen);
  opened?.scrollIntoView();
  scrollToTarget();
}
