import type { Call } from "./call.ts";

export interface Route {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  path: string;
  handle<Env extends object>(call: Call<Env>): Promise<Response>;
}

export function route(method: Route["method"], path: string, handle: Route["handle"]): Route {
  return { method, path, handle };
}
