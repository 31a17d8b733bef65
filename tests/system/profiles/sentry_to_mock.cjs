// Preloaded into Sentry's server, which has no setting for the address of its documentation. Nothing leaves loopback.
const send = globalThis.fetch;

globalThis.fetch = (address, options) => {
  const url = new URL(address);
  if (url.origin === "https://docs.sentry.io") return send(`${process.env.MOCK_URL}/docs${url.pathname}`, options);
  if (url.origin !== process.env.MOCK_URL) throw new Error(`Not the mock: ${url.origin}`);
  return send(url, options);
};
