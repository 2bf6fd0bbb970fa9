// Builds the OpenAPI document. It is built on request, so it costs nothing at startup.

import * as z from "zod";
import { jsonResponse } from "../protocols/port.ts";
import { commonSchemas, type Protocol, type Route } from "../protocols/route.ts";

const TEXT = { type: "string" };

/** Returns the protocols' routes, plus `/openapi.json`, which describes them. */
export function withOpenApi(protocols: Protocol[], hasIndex: boolean): Route[] {
  const describe = async (url: string): Promise<Response> => {
    // The server's URL is the request's path without its last segment, so it is right wherever the app is mounted.
    const { pathname } = new URL(url);
    const served = routes.filter(({ needsIndex }) => hasIndex || !needsIndex);
    const named = Object.assign(commonSchemas(), ...protocols.map((protocol) => protocol.schemas()));
    return jsonResponse(documentOf(served, named, pathname.slice(0, pathname.lastIndexOf("/")) || "/"));
  };
  const routes: Route[] = [
    ...protocols.flatMap((protocol) => protocol.routes),
    {
      method: "GET",
      path: "/openapi.json",
      operationId: "getOpenApi",
      summary: "This document",
      json: "Value",
      read: ({ http }) => ({ needs: [], run: () => describe(http.url) }),
    },
  ];
  return routes;
}

const refTo = (name: string): string => `#/components/schemas/${name}`;
const jsonOf = (name: string | undefined): object | undefined =>
  name === undefined ? undefined : { "application/json": { schema: { $ref: refTo(name) } } };

function documentOf(routes: Route[], named: Record<string, z.ZodType>, serverUrl: string): object {
  const registry = z.registry<{ id: string }>();
  for (const [id, schema] of Object.entries(named)) registry.add(schema, { id });
  // With `io: "input"`, object schemas allow unknown fields unless they are strict.
  const { schemas } = z.toJSONSchema(registry, { uri: refTo, io: "input", unrepresentable: "any" });
  for (const schema of Object.values(schemas)) Object.assign(schema, { $id: undefined, $schema: undefined });

  const paths: Record<string, object> = {};
  for (const route of routes) {
    const { method, path: pattern, operationId, summary, body, parameters = [], json, accepted, stream, empty } = route;
    const frames = stream && {
      "text/event-stream": { schema: { ...TEXT, description: `Each \`data\` is ${stream}.` } },
    };
    const lines = route.lines && {
      "application/x-ndjson": { schema: { ...TEXT, description: `Each line is ${route.lines}.` } },
    };
    const binary = { "*/*": { schema: { type: "string", contentMediaType: "application/octet-stream" } } };
    const description = json && stream ? "A stream, or JSON if Accept names only that." : "OK";
    const operation = {
      operationId,
      summary,
      parameters: [
        ...[...pattern.matchAll(/:(\w+)/g)].map(([, name]) => ({ name, in: "path", required: true, schema: TEXT })),
        ...parameters,
      ],
      requestBody:
        route.file === "taken"
          ? { required: true, content: binary }
          : body && { required: body === "Value" || !named[body]?.safeParse({}).success, content: jsonOf(body) },
      responses: {
        200:
          route.file === "given"
            ? { description, content: binary }
            : (json || stream || lines) && { description, content: { ...frames, ...lines, ...jsonOf(json) } },
        202: accepted && { description: "Stored.", content: jsonOf(accepted) },
        204: empty && { description: empty },
        default: { description: "Refused or failed.", content: jsonOf("Error") },
      },
    };
    const path = pattern.replace(/:(\w+)/g, "{$1}");
    paths[path] = { ...paths[path], [method.toLowerCase()]: operation };
  }

  const securitySchemes = {
    bearer: { type: "http", scheme: "bearer", description: "Or whatever else the app's `auth` reads." },
    user: { type: "apiKey", in: "header", name: "X-User-Id", description: "The owner, with `tokenAuth`." },
  };
  return {
    openapi: "3.1.0",
    info: { title: "turnlog", version: "1" },
    servers: [{ url: serverUrl }],
    security: [{ bearer: [] }, { bearer: [], user: [] }],
    paths,
    components: { schemas, securitySchemes },
  };
}
