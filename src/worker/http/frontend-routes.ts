// The routes of other libraries' clients. Only what is new in a request goes on to the object, which makes the response.
import { parsePart, StateQuery } from "../../events/inputs.ts";
import { bringsNews, readRequest as readAgUi } from "../../protocols/ag-ui/request.ts";
import { readRequest as readAiSdk, StopInput } from "../../protocols/ai-sdk/request.ts";
import { type Route, route } from "./route.ts";

export const FRONTEND_ROUTES: Route[] = [
  route("POST", "/ai-sdk", async (call) => {
    const { conversationId, intent } = readAiSdk(await call.json(), call.limits);
    const { limits } = call.streamOptions;
    await call.askLimit();
    return call.remote(conversationId).fetch({ op: "ai-sdk", intent, user: call.user, limits });
  }),

  route("GET", "/ai-sdk/:id", (call) =>
    call.remote().fetch({ op: "ai-sdk-history", query: call.query(StateQuery, "before") }),
  ),

  route("GET", "/ai-sdk/:id/stream", (call) => {
    const { after, limits } = call.streamOptions;
    return call.remote().fetch({ op: "ai-sdk-resume", after, limits });
  }),

  route("POST", "/ai-sdk/:id/stop", async (call) => {
    const { messageId } = parsePart(StopInput, (await call.json()) ?? {});
    return call.remote().fetch({ op: "ai-sdk-stop", messageId, user: call.user });
  }),

  route("POST", "/ag-ui", async (call) => {
    const intent = readAgUi(await call.json(), call.limits);
    const { limits } = call.streamOptions;
    if (bringsNews(intent)) await call.askLimit();
    return call.remote(intent.threadId).fetch({ op: "ag-ui", intent, user: call.user, limits });
  }),
];
