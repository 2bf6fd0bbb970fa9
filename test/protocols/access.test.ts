import { expect, test } from "vitest";
import { HTTP_LIMITS } from "../../src/common/limits.ts";
import { TURN_ROUTES } from "../../src/protocols/native/turns.ts";
import { RouteRequest } from "../../src/protocols/route.ts";

test.each(["start", "send", "regenerate"])("%s shows authorize only an id that the caller gave", (operationId) => {
  const http = { param: () => "c", query: () => undefined, header: () => undefined };
  const request = new RouteRequest(http, HTTP_LIMITS, { id: "user" }, { get: () => ({}) }, "");
  const route = TURN_ROUTES.find((one) => one.operationId === operationId);
  for (const message of [{ content: "Hi" }, { content: "Hi", id: "m" }]) {
    request.json = message;
    expect(route.read(request).needs[0].message).toEqual(message);
  }
});
