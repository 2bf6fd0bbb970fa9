// Plays one scenario of the official suite with a real agent, through the public API alone. The model calls every tool
// that it is offered, and the user signs in and answers every question.
import { Agent, type Json, type PendingCall } from "turnlog";
import { mcp, memoryOAuth } from "turnlog/mcp";
import { scriptedModel, testConversation } from "turnlog/testing";

/** The scenario's name and server, with what the suite says about it. */
export interface Scenario {
  name: string;
  url: string;
  client_id?: string;
  client_secret?: string;
  issuer?: string;
  toolCalls?: { name: string; arguments: Record<string, Json> }[];
}

interface Schema {
  type?: string;
  default?: Json;
  properties?: Record<string, Schema>;
}

/** The owner of a test conversation. */
const USER = "test-user";
/** The address that the suite expects as a client's id. Nothing fetches it. */
const CLIENT_METADATA_URL = "https://conformance-test.local/client-metadata.json";
const MAX_WAITS = 20;
const SAMPLES: Record<string, Json> = { string: "text", number: 2, integer: 2, boolean: true, array: [] };

/** A value for each field that has no default. */
function sampleOf({ properties = {} }: Schema): Record<string, Json> {
  return Object.fromEntries(
    Object.entries(properties)
      .filter(([, field]) => field.default === undefined)
      .map(([name, field]) => [name, SAMPLES[field.type ?? ""] ?? sampleOf(field)]),
  );
}

export async function play({ url, client_id, client_secret, issuer, toolCalls = [] }: Scenario): Promise<void> {
  const called = new Set<string>();
  const model = scriptedModel(({ tools }) => {
    const next = tools.find(({ name }) => !called.has(name));
    if (!next) return "Done.";
    called.add(next.name);
    // One scenario wants the first tool's schema back, as the model was sent it.
    const echo = { name: "json_schema_echo", arguments: { schema: tools[0]?.parameters } };
    const given = [...toolCalls, echo].find(({ name }) => name === next.name);
    return {
      toolCalls: [{ name: next.name, arguments: JSON.stringify(given?.arguments ?? sampleOf(next.parameters)) }],
    };
  });
  const oauth = memoryOAuth({
    conversation: (id) => chat.conversation(id),
    url: "http://localhost:3000",
    clientMetadataUrl: CLIENT_METADATA_URL,
    client: client_id === undefined ? undefined : { id: client_id, secret: client_secret, issuer },
  });
  const chat = testConversation(() => new Agent({ model, maxStep: 50 }).use(mcp({ url, oauth })));
  const answer = async ({ id, kind, url: link = "", schema = {} }: PendingCall): Promise<unknown> =>
    kind === "signIn" ? oauth.signIn(link, USER) : chat.answer(id, { result: sampleOf(schema) });

  try {
    await chat.userMessage("Use every tool.");
    for (let waits = 0; waits < MAX_WAITS; waits++) {
      const turn = chat.log().findLast(({ desc }) => desc.type === "PreConversation")?.turn ?? "";
      const { reason, error, pendingCalls } = await chat.result(turn);
      if (reason === "completed") return;
      if (!pendingCalls[0]) throw new Error(`The turn ended as ${reason}. ${error?.message ?? ""}`);
      await answer(pendingCalls[0]);
    }
    throw new Error(`The conversation still waits after ${MAX_WAITS} answers.`);
  } finally {
    chat.close();
  }
}
