// Titles and IDs are untrusted text: they are inserted only as text nodes.

const historyByItem = new Map(); // item ID -> {item, title, rating}
let apiKey = "";
let ratingValues = [null]; // one button each; null is the "Like" of implicit data
let searchResults = [];

const getElement = (id) => document.getElementById(id);
const getLabel = (entry) => entry.title ?? entry.item;

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

async function fetchJson(route, query) {
  const response = await fetch(route, {
    method: query ? "POST" : "GET",
    headers: apiKey ? { Authorization: `Bearer ${apiKey}` } : {},
    body: query && JSON.stringify(query),
  });
  const body = await response.json();
  getElement("api-key-form").hidden = response.status !== 401;
  if (response.status === 401) {
    throw new Error(apiKey ? "The API key is invalid." : "An API key is required.");
  }
  if (!response.ok) throw new Error(body.detail);
  return body;
}

// Returns a function that calls `update(isLatest)` and displays its error, if any. `isLatest()` is
// false once a later call has started, so that a slow response cannot overwrite a newer one.
function createUpdater(update) {
  let latestCallId = 0;
  return async () => {
    const callId = ++latestCallId;
    try {
      await update(() => callId === latestCallId);
      getElement("error-message").hidden = true;
    } catch (error) {
      Object.assign(getElement("error-message"), { textContent: error.message, hidden: false });
    }
  };
}

function computeRatingValues([low, high]) {
  const hasIntegerSteps = Number.isInteger(high) && high - low >= 3 && high - low < 7;
  const valueCount = hasIntegerSteps ? Math.floor(high - low) + 1 : 5;
  const step = hasIntegerSteps ? 1 : (high - low) / 4;
  const roundAndClamp = (value) => Math.min(high, Math.max(low, Number(value.toPrecision(3))));
  const values = Array.from({ length: valueCount }, (_, index) =>
    roundAndClamp(high - (valueCount - 1 - index) * step),
  );
  return [...new Set(values)];
}

function createRatingRow(entry) {
  const buttons = ratingValues.map((rating) => {
    const isPressed = historyByItem.get(entry.item)?.rating === rating;
    const toggleRating = () => {
      if (isPressed) historyByItem.delete(entry.item);
      else historyByItem.set(entry.item, { ...entry, rating });
      renderRatings();
      updateRecommendations();
    };
    const properties = { onclick: toggleRating, ariaPressed: String(isPressed) };
    return createElement("button", properties, String(rating ?? "Like"));
  });
  const label = getLabel(entry);
  const groupProperties = { className: "ratings", role: "group", ariaLabel: label };
  const buttonGroup = createElement("span", groupProperties, ...buttons);
  return createElement("li", {}, createElement("bdi", {}, label), buttonGroup);
}

function renderRatings() {
  const getButtons = () => [...document.querySelectorAll(".ratings button")];
  const focusedIndex = getButtons().indexOf(document.activeElement);
  getElement("search-results").replaceChildren(...searchResults.map(createRatingRow));
  getElement("history").replaceChildren(...[...historyByItem.values()].map(createRatingRow));
  getElement("no-results").hidden = searchResults.length > 0;
  getElement("history-heading").hidden = historyByItem.size === 0;
  getButtons()[focusedIndex]?.focus();
}

function formatExplanation({ items }) {
  const positiveEntries = items.filter((entry) => entry.effect > 0).slice(0, 2);
  if (positiveEntries.length === 0) return "Nothing in your history raises this one";
  const phrases = positiveEntries.map((entry) => {
    const label = getLabel(entry);
    return entry.rating === null ? `liked ${label}` : `gave ${entry.rating} to ${label}`;
  });
  return `Because you ${phrases.join(" and ")}`;
}

const updateSearchResults = createUpdater(async (isLatest) => {
  const parameters = new URLSearchParams({ q: getElement("search").value, k: 8 });
  const { items } = await fetchJson(`search?${parameters}`);
  if (!isLatest()) return;
  searchResults = items;
  renderRatings();
});

const updateRecommendations = createUpdater(async (isLatest) => {
  const history = [...historyByItem.values()].map(({ item, rating }) => ({ item, rating }));
  const { items, source } = await fetchJson("recommend", { history });
  if (!isLatest()) return;
  const isPersonalized = source === "history";
  const heading = isPersonalized ? "Recommended for you" : "Popular with everyone";
  const explanations = items.map(() => createElement("div", { className: "explanation" }));
  const rows = items.map((entry, index) =>
    createElement("li", {}, createElement("bdi", {}, getLabel(entry)), explanations[index]),
  );
  getElement("recommendations-heading").textContent = heading;
  getElement("recommendations").replaceChildren(...rows);
  for (const [index, { item }] of items.entries()) {
    if (isPersonalized && isLatest()) {
      const explanation = await fetchJson("explain", { history, item });
      explanations[index].textContent = formatExplanation(explanation);
    }
  }
});

const initializePage = createUpdater(async () => {
  const info = await fetchJson("info");
  const userCount = info.users.toLocaleString("en");
  const itemCount = info.items.toLocaleString("en");
  getElement("model-description").textContent =
    `${info.model} model of ${userCount} users and ${itemCount} items`;
  ratingValues = info.scale ? computeRatingValues(info.scale) : [null];
  document.querySelector("main").hidden = false;
  updateSearchResults();
  updateRecommendations();
});

getElement("search").addEventListener("input", updateSearchResults);
getElement("api-key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  apiKey = getElement("api-key").value.trim();
  initializePage();
});
initializePage();
