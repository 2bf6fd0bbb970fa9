// The server's clock. Events are timed by it, so durations on the page must be too.
import { useEffect, useState } from "preact/hooks";

/** The `Date` header has whole seconds, so a smaller difference is only noise. */
const MIN_SKEW_MS = 3_000;
const TICK_MS = 250;

let skewMs = 0;

export async function setClock(): Promise<void> {
  const { headers } = await fetch(location.href, { method: "HEAD", cache: "no-store" });
  const measuredMs = Date.parse(headers.get("Date") ?? "") - Date.now();
  if (Math.abs(measuredMs) > MIN_SKEW_MS) skewMs = measuredMs;
}

export const now = (): number => Date.now() + skewMs;

/** The server's time. While `isTicking` is true, the component renders again every `TICK_MS`. */
export function useNow(isTicking = true): number {
  const [, setTime] = useState(0);
  useEffect(() => {
    const timer = isTicking ? setInterval(() => setTime(now()), TICK_MS) : undefined;
    return () => clearInterval(timer);
  }, [isTicking]);
  return now();
}
