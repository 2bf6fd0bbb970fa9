// Calls Durable Objects. Every stub is created here, so one setting decides where Cloudflare places all the objects.

import { sleep } from "../../common/async.ts";
import { describeCause, isErrorCode, report, TurnlogError } from "../../common/error.ts";
import { isRecord } from "../../common/json.ts";

const JURISDICTIONS = ["eu", "us", "fedramp", "fedramp-high"] as const;
const HINTS = ["wnam", "enam", "sam", "weur", "eeur", "apac", "apac-ne", "apac-se", "oc", "afr", "me"] as const;

/** What `setPlacement` takes. */
export interface Placement {
  /** The region in which Cloudflare tries to create new objects. Default: near the first request. */
  locationHint?: (typeof HINTS)[number];
  /**
   * Where objects must run and keep their data. Each jurisdiction has its own objects, so changing this leaves the
   * stored conversations behind.
   */
  jurisdiction?: (typeof JURISDICTIONS)[number];
}

/** A Durable Object binding. */
export interface Binding<Stub> {
  getByName(name: string, options?: Pick<Placement, "locationHint"> & { retry?: { maxRetries?: number } }): Stub;
  jurisdiction?(jurisdiction: NonNullable<Placement["jurisdiction"]>): Binding<Stub>;
}

let placement: Placement = {};

/**
 * Places conversations, sub-agents, indexes and ledgers. Call it at the top level of every Worker that reaches them.
 *
 * @example
 * setPlacement({ jurisdiction: "eu", locationHint: "weur" });
 */
export function setPlacement({ locationHint, jurisdiction }: Placement): void {
  checkName("locationHint", locationHint, HINTS);
  checkName("jurisdiction", jurisdiction, JURISDICTIONS);
  placement = { locationHint, jurisdiction };
}

function checkName(option: string, given: string | undefined, names: readonly string[]): void {
  if (given !== undefined && !names.includes(given))
    throw new TurnlogError("misconfigured", `${option}: ${JSON.stringify(given)} is not one of ${names.join(", ")}.`);
}

export function checkBinding<Given extends { getByName: unknown }>(binding: Given | undefined, name: string): Given {
  if (typeof binding?.getByName === "function") return binding;
  throw new TurnlogError(
    "misconfigured",
    `The Durable Object binding of ${name} is missing: add it under [durable_objects] in wrangler.toml, by the name that your code reads from env.`,
  );
}

const MAX_ATTEMPTS = 4;
const RETRY_DELAY_MS = 100;

/**
 * Calls an object, and retries if the object was restarting. Each attempt gets a new stub, because a stub that has
 * thrown may stay broken.
 */
export async function callObject<Stub, T>(
  binding: Binding<Stub>,
  name: string,
  call: (stub: Stub) => Promise<T>,
  mayRepeat = true,
): Promise<T> {
  const { locationHint } = placement;
  // The runtime has retries of its own, which would multiply ours. The runtime never runs a call twice, so its retries
  // stay on for a call that this function must not repeat.
  const options = { locationHint, retry: { maxRetries: mayRepeat ? 0 : MAX_ATTEMPTS - 1 } };
  for (let attempt = 1; ; attempt++) {
    try {
      return await call(inJurisdiction(binding).getByName(name, options));
    } catch (error) {
      // A `TurnlogError` keeps its fields across RPC, but not its class.
      if (isRecord(error) && error.name === "TurnlogError" && typeof error.code === "string" && isErrorCode(error.code))
        throw new TurnlogError(error.code, `${error.message}`);
      const transient = isRecord(error) && (error.retryable || error.durableObjectReset) && !error.overloaded;
      if (!transient || !mayRepeat || attempt === MAX_ATTEMPTS) {
        report("object_unreachable", { cause: describeCause(error) });
        throw new TurnlogError("unavailable", "The conversation is overloaded or restarting. Send the request again.");
      }
      await sleep(RETRY_DELAY_MS * 2 ** attempt * Math.random());
    }
  }
}

/** Only local workerd gives this error, so it is safe to ignore. Any other error fails the request. */
const LOCAL_JURISDICTION_ERROR = "Jurisdiction restrictions are not implemented in workerd";

function inJurisdiction<Stub>(binding: Binding<Stub>): Binding<Stub> {
  const { jurisdiction } = placement;
  if (jurisdiction === undefined) return binding;
  if (!binding.jurisdiction)
    throw new TurnlogError("misconfigured", "With a jurisdiction, give turnlog the binding itself, not a wrapper.");
  try {
    return binding.jurisdiction(jurisdiction);
  } catch (error) {
    if (!`${error}`.includes(LOCAL_JURISDICTION_ERROR)) throw error;
    report("jurisdiction_ignored", { jurisdiction, cause: LOCAL_JURISDICTION_ERROR });
    placement = { locationHint: placement.locationHint };
    return binding;
  }
}
