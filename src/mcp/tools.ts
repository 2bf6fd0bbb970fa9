// The tools that one server gives one turn.

import type { Context } from "../kernel/definition/context.ts";
import { type Tool, ToolError, tool } from "../kernel/definition/tool.ts";
import { memoize } from "../models/memoize.ts";
import { Call, type HeldExchanges } from "./call.ts";
import type { Connection } from "./connection.ts";
import { type ListedTool, withHash } from "./listing.ts";
import type { McpToolInfo, Server } from "./options.ts";
import { renderResult } from "./result.ts";
import { step, whyNotRun } from "./steps.ts";
import { cancelTask, pollTask } from "./tasks.ts";
import type { ToolList } from "./tool-list.ts";

const MAX_NAMES_SHOWN = 50;

/** All turns share a listed tool's definition, so a schema is compiled once, and the kernel sees that a definition has not changed. */
const definitionOf = memoize(
  ({ spec: { name, description, parameters: schema } }: ListedTool): Tool =>
    tool({ name, description, schema, handler: "dynamic" }),
);

/** The listed tools that `allow` lets through. */
export function toolsOf(connection: Connection, list: ListedTool[], context: Context, held: HeldExchanges): Tool[] {
  return allowed(connection.server, list, context).map((listed) => toTool(connection, listed, held));
}

function allowed(server: Server, list: ListedTool[], context: Context): ListedTool[] {
  const { allow } = server;
  if (!allow) return list;
  return list.filter((listed) =>
    typeof allow === "function" ? allow(infoOf(server, listed), context) : isNamedIn(allow, listed),
  );
}

function infoOf({ trustHints }: Server, { toolId, readOnly }: ListedTool): McpToolInfo {
  return { name: toolId, readOnly: trustHints === true && readOnly === true };
}

/**
 * Matches both the server's name and the prefixed name, so that listing either one in `needsApproval` protects the
 * tool.
 */
function isNamedIn(names: readonly string[], { toolId, spec }: ListedTool): boolean {
  return names.includes(toolId) || names.includes(spec.name);
}

function toTool(connection: Connection, listed: ListedTool, held: HeldExchanges): Tool {
  const { server } = connection;
  const { needsApproval = false, canAnswer } = server;
  const info = infoOf(server, listed);
  const definition = definitionOf(listed);
  return {
    ...definition,
    // A schema's patterns and references can take any time to check, so a user's own server checks its calls itself.
    // Another schema can still crash the validator, as by referring only to itself. That must not fail the turn.
    check: server.isFromUser
      ? async (value) => ({ ok: true, value })
      : (value) => definition.check(value).catch(() => ({ ok: false, problem: "its schema is broken" })),
    readOnly: info.readOnly,
    idempotent: server.trustHints === true && listed.idempotent === true,
    resumable: true,
    isOptional: server.isFromUser,
    deferred: server.deferred,
    timeout: server.callTimeoutMs,
    needsApproval:
      typeof needsApproval === "function"
        ? (params: Params, context) => needsApproval({ ...info, params }, context)
        : needsApproval === true || isNamedIn(needsApproval || [], listed),
    canAnswer: canAnswer && ((user, params: Params) => canAnswer(user, { ...info, params })),
    handler: (params: Params, context) => new Call(connection, listed, params, context, held).run(),
    poll: (state, context) => pollTask(connection, state, context),
    async onCancel(_params, context) {
      held.get(context.toolCallId)?.abort();
      held.delete(context.toolCallId);
      await cancelTask(connection, context);
    },
    render: renderResult,
  };
}

type Params = Record<string, unknown>;

/** The names of the two tools that can stand in for a server's own. */
export async function standInNames({ prefix, url }: Server): Promise<{ signIn: string; connect: string }> {
  const nameFor = async (verb: string): Promise<string> => (prefix ? prefix + verb : withHash(verb, url.href));
  return { signIn: await nameFor("sign_in"), connect: await nameFor("connect") };
}

/**
 * The tool that the model gets while a server's tools are not known. Its description says why, and its call reads the
 * list, after a sign-in if the server needs one.
 */
export function standInTool(connection: Connection, list: ToolList, name: string, isForSignIn: boolean): Tool {
  const { server } = connection;
  const standIn = tool({
    name,
    description: isForSignIn
      ? `Gets the tools of the server "${server.label}", which needs the user to sign in first. Call it as soon as the user asks for anything that this service may have or do. The user is shown a link.`
      : `The server "${server.label}" was unavailable, so you lack its tools. If the user asks for anything that this service may have or do, call this to try again, and tell the user if that fails.`,
    readOnly: true,
    async handler(_params, context) {
      const names = await step(connection, context, "list", async () => {
        const listed = await list.load(connection, context.signal).catch((error: unknown) => {
          if (context.signal.aborted || connection.needsSignIn(error) || error instanceof ToolError) throw error;
          throw new ToolError(whyNotRun(connection, error) ?? `The server "${server.label}" is unavailable.`);
        });
        return allowed(server, listed, context).map(({ spec }) => spec.name);
      });
      const shown = names.slice(0, MAX_NAMES_SHOWN).join(", ") + (names.length > MAX_NAMES_SHOWN ? ", …" : "");
      return `Connected to "${server.label}". Go on with the user's request. Its tools: ${shown || "none"}`;
    },
  });
  return { ...standIn, isOptional: server.isFromUser };
}
