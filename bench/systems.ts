import { agentsClient, aiSdkClient } from "./clients/ai-sdk.ts";
import type { Client } from "./clients/client.ts";
import { limitClient } from "./clients/limit.ts";
import { turnlogClient } from "./clients/turnlog.ts";

export type SystemId = "limit" | "ai-sdk" | "agents" | "turnlog";

/** One of the things compared. Its server is `workers/<id>.ts`. */
export interface System {
  id: SystemId;
  title: string;
  hasObject: boolean;
  connect(origin: string, conversationId: string): Client;
}

export const systems: System[] = [
  { id: "limit", title: "Limit", hasObject: true, connect: limitClient },
  { id: "ai-sdk", title: "AI SDK", hasObject: false, connect: aiSdkClient },
  { id: "agents", title: "Agents SDK", hasObject: true, connect: agentsClient },
  { id: "turnlog", title: "turnlog", hasObject: true, connect: turnlogClient },
];
