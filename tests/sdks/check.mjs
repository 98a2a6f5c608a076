// Usage: node check.mjs DIR, where DIR was filled by ./install.
// Asks each sender's own npm SDK whether it accepts a delivery. check.py describes the exchange.
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { json } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

/**
 * @typedef {object} Delivery
 * @property {string} sender
 * @property {string} secret
 * @property {string} url
 * @property {Record<string, string>} headers Names are in lower case.
 * @property {string} body
 */

const dir = process.argv[2];
if (!dir) throw new Error("usage: node check.mjs DIR");
const installed = createRequire(resolve(dir, "package.json"));

/**
 * A plain import would look beside this file, not in DIR.
 * @param {string} name
 * @returns {Promise<any>}
 */
const load = (name) => import(pathToFileURL(installed.resolve(name)).href);

const { LinearWebhookClient } = await load("@linear/sdk/webhooks");
// Named by its file, since the package exports nothing that `require` can resolve.
const { verify } = await load("./node_modules/@octokit/webhooks-methods/dist-node/index.js");
const { AwsLambdaReceiver } = await load("@zoom/rivet/users");
const { verifyKey } = await load("discord-interactions");

// Zoom's receiver logs each request to stdout, which is for the verdicts.
console.debug = () => {};

/** @typedef {(delivery: Delivery) => Promise<boolean>} Check */

/** @type {Check} */
async function discord({ secret, headers, body }) {
  return verifyKey(body, headers["x-signature-ed25519"], headers["x-signature-timestamp"], secret);
}

/** @type {Check} */
async function github({ secret, headers, body }) {
  return verify(secret, body, headers["x-hub-signature-256"]);
}

/** @type {Check} */
async function linear({ secret, headers, body }) {
  try {
    return new LinearWebhookClient(secret).verify(Buffer.from(body), headers["linear-signature"]);
  } catch (error) {
    // The SDK has no error type of its own.
    if (error instanceof Error && /^Invalid webhook (signature|timestamp)$/.test(error.message)) return false;
    throw error;
  }
}

/** @type {Check} */
async function zoom({ secret, headers, body }) {
  // Only the receivers expose the verifier, and this one opens no socket.
  const handle = await new AwsLambdaReceiver({ webhooksSecretToken: secret }).start();
  const response = await handle({ headers, body, isBase64Encoded: false }, {});
  if (response.statusCode === 200) return true;
  if (JSON.parse(response.body).error === "Failed to verify event originated from Zoom.") return false;
  throw new Error(`Zoom's SDK answered ${response.statusCode}: ${response.body}`);
}

const sdks = new Map(Object.entries({ discord, github, linear, zoom }));

console.log("ready");
const deliveries = /** @type {Delivery[]} */ (await json(process.stdin));
const verdicts = await Promise.all(deliveries.map((delivery) => sdks.get(delivery.sender)?.(delivery) ?? null));
console.log(JSON.stringify(verdicts));
