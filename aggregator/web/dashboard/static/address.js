// The page's address, which holds all that the viewer has chosen.

/** The present address, as an object. */
export const chosen = () => Object.fromEntries(new URLSearchParams(location.search));

/** A relative link to an address. What is null or empty is left out. */
export function href(address) {
  const given = Object.entries(address).filter(([, value]) => value !== null && value !== undefined && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "./";
}

/** The same view with some choices changed, from its first page. */
export const changed = (changes) => href({ ...chosen(), page: null, ...changes });
