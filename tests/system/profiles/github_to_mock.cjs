// Preloaded into the archived GitHub server, which has no setting for its API's address. Nothing leaves loopback.
const send = globalThis.fetch;

globalThis.fetch = (address, options) => {
  const url = new URL(address); // resolves ".." as fetch itself does
  if (url.origin !== "https://api.github.com") throw new Error(`Not GitHub's API: ${url.origin}`);
  return send(process.env.MOCK_URL + url.pathname + url.search, options);
};
