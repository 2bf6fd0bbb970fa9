import { agentsClient, aiSdkClient } from "./clients/ai-sdk.ts";
import type { Client } from "./clients/client.ts";
import { limitClient } from "./clients/limit.ts";
import { turnlogClient } from "./clients/turnlog.ts";

export type SystemId =
  "limit" | "floor" | "ai-sdk" | "agents" | "think" | "baseline" | "turnlog" | "ai-sdk-claude" | "turnlog-claude";

/** One of the things compared. Its server is `workers/<id>.ts`. The baseline is turnlog from another checkout. */
export interface System {
  id: SystemId;
  title: string;
  hasObject: boolean;
  /** It asks Anthropic's API, and is measured for CPU alone, in the workloads marked `claude`. */
  claude?: boolean;
  connect(origin: string, conversationId: string): Client;
}

export const systems: System[] = [
  { id: "limit", title: "Limit", hasObject: true, connect: limitClient },
  { id: "floor", title: "Floor", hasObject: true, connect: turnlogClient },
  { id: "ai-sdk", title: "AI SDK", hasObject: false, connect: aiSdkClient },
  { id: "agents", title: "Agents SDK", hasObject: true, connect: agentsClient },
  { id: "think", title: "ThinkHarness", hasObject: true, connect: agentsClient },
  { id: "baseline", title: "Baseline", hasObject: true, connect: turnlogClient },
  { id: "turnlog", title: "turnlog", hasObject: true, connect: turnlogClient },
  { id: "ai-sdk-claude", title: "AI SDK, Claude", hasObject: false, claude: true, connect: aiSdkClient },
  { id: "turnlog-claude", title: "turnlog, Claude", hasObject: true, claude: true, connect: turnlogClient },
];
