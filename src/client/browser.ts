// Features that only browsers have. The DOM's types are declared here, because a Worker's types lack them.

import type { ClientOptions } from "./http.ts";

declare const document: (EventTarget & { hidden: boolean }) | undefined;
declare const XMLHttpRequest:
  | (new () => {
      upload: { onprogress: (event: { loaded: number }) => void };
      onloadend: () => void;
      status: number;
      responseText: string;
      open(method: string, url: string): void;
      setRequestHeader(name: string, value: string): void;
      getResponseHeader(name: string): string | null;
      send(body: unknown): void;
      abort(): void;
    })
  | undefined;

const page = typeof document === "undefined" ? undefined : document;

export function isHidden(): boolean {
  return page?.hidden === true;
}

export function watchVisibility(listener: () => void, isOn: boolean): void {
  page?.[isOn ? "addEventListener" : "removeEventListener"]("visibilitychange", listener);
}

/** A replacement for `fetch` that reports upload progress, which `fetch` cannot. Returns nothing outside a browser. */
export function fetchWithProgress(onSent: (bytes: number) => void): ClientOptions["fetch"] {
  if (typeof XMLHttpRequest === "undefined") return undefined;
  return (url, { headers, body, signal }) =>
    new Promise((resolve, reject) => {
      const xhr = new XMLHttpRequest();
      xhr.open("POST", url);
      for (const [name, value] of new Headers(headers)) xhr.setRequestHeader(name, value);
      xhr.upload.onprogress = ({ loaded }) => onSent(loaded);
      xhr.onloadend = () => {
        const init = { status: xhr.status, headers: { "Retry-After": xhr.getResponseHeader("Retry-After") ?? "" } };
        if (xhr.status === 0) reject(new TypeError("The upload failed."));
        else resolve(new Response(xhr.responseText || null, init));
      };
      signal?.addEventListener("abort", () => xhr.abort());
      xhr.send(body);
    });
}
