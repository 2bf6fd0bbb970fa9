#!/usr/bin/env node
// `turnlog smoke URL`: does a running worker keep its promises, through whatever stands in front of it?
import { parseArgs } from "node:util";
import { CHECKS, erase, type Findings, PLAN } from "./checks.ts";
import { adviceOn, Target } from "./target.ts";

const USAGE = `Usage: npx turnlog smoke URL [options]    (in turnlog's checkout: npm run smoke -- URL [options])

URL is where createApp is mounted, without /chat.
  --token TOKEN           A bearer token. TURNLOG_TOKEN keeps it out of the shell's history.
  --user ID               Sent as X-User-Id, for tokenAuth. Default: smoke.
  --header "Name: value"  Any other header, such as a cookie. It may be repeated.
  --timeout SECONDS       How long one request may take. Default: 120.`;

function targetOf(args: string[]): Target | undefined {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      token: { type: "string", default: process.env.TURNLOG_TOKEN ?? "" },
      user: { type: "string", default: "smoke" },
      header: { type: "string", multiple: true, default: [] },
      timeout: { type: "string", default: "120" },
      help: { type: "boolean", short: "h" },
    },
  });
  if (values.help) return undefined;
  const [command, address = "", ...others] = positionals;
  if (command !== "smoke" || address === "" || others.length > 0) throw new Error("Give `smoke` and one URL.");
  const url = URL.parse(address);
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password)
    throw new Error("The URL must start with https:// or http://, and hold no password.");
  const timeoutMs = Math.ceil(Number(values.timeout) * 1_000);
  if (!(timeoutMs > 0 && timeoutMs <= 3_600_000)) throw new Error("--timeout takes seconds, up to 3600.");

  const token = values.token.trim();
  const isLocal = /^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname);
  if (url.protocol === "http:" && !isLocal && (token || values.header.length > 0))
    throw new Error("Credentials would travel unencrypted. Use the https:// address.");
  const headers = new Headers();
  for (const line of [
    `X-User-Id: ${values.user}`,
    ...(token && [`Authorization: Bearer ${token}`]),
    ...values.header,
  ]) {
    const [, name, value] = /^([\w-]+):([ -~]*)$/.exec(line) ?? [];
    if (!name || !value)
      throw new Error('--token, --user and --header take one line of ASCII, the last as "Name: value".');
    headers.set(name, value);
  }
  return new Target(url.origin + url.pathname.replace(/\/+$/, ""), headers, timeoutMs);
}

/** Prints a check's line, and gives whether it held. */
async function holds(name: string, check: Promise<string>): Promise<boolean> {
  // What a server said must not steer the terminal.
  const print = (mark: string, text: string): void =>
    console.log(`${mark} ${name.padEnd(9)} ${text.replace(/\p{Cc}+/gu, " ")}`);
  try {
    print("ok  ", await check);
    return true;
  } catch (error) {
    print("FAIL", adviceOn(error));
    return false;
  }
}

async function smoke(target: Target): Promise<boolean> {
  console.log(`Testing ${target.url} in a new conversation, ${target.id}.\n${PLAN}\n`);
  const findings: Findings = {};
  let failures = 0;
  for (const [name, check] of Object.entries(CHECKS)) {
    if (await holds(name, check(target, findings))) continue;
    failures++;
    // The other checks would fail for the same reason, and some would spend on it.
    if (!findings.frames) break;
  }
  if (findings.isReached && !(await holds("erase", erase(target, findings)))) failures++;
  console.log(failures === 0 ? "\nEverything held." : `\n${failures} failed. Mend the first, then run this again.`);
  return failures === 0;
}

try {
  const target = targetOf(process.argv.slice(2));
  if (!target) console.log(USAGE);
  else process.exitCode = (await smoke(target)) ? 0 : 1;
} catch (error) {
  console.error(`${error instanceof Error ? error.message : error}\n\n${USAGE}`);
  process.exitCode = 2;
}
