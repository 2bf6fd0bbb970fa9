// The Durable Object that holds one user's credentials, and the way to reach it.

import { DurableObject } from "cloudflare:workers";
import { type ConversationBinding, conversation } from "../hosts/cloudflare/remote.ts";
import { type Binding, callObject, checkBinding } from "../hosts/cloudflare/stubs.ts";
import { Credentials, type CredentialsApi } from "../mcp/oauth/credentials.ts";
import { answerCall } from "../mcp/oauth/deliveries.ts";
import { createOAuth, type McpOAuth, type OAuthSettings } from "../mcp/oauth/options.ts";

/** The Durable Object binding of a class that extends `CredentialsObject`. */
export type CredentialsBinding = Binding<CredentialsApi>;

/** The options of `mcpOAuth`. */
export interface McpOAuthOptions extends OAuthSettings {
  /** The binding of your `CredentialsObject`. */
  binding: CredentialsBinding;
}

/**
 * Creates the `oauth` option of `mcp` and of `createAppWithSignIn`. It makes no request, so call it wherever you have
 * `env`.
 *
 * @example
 * const oauth = (env: Env) => mcpOAuth({ binding: env.CREDENTIALS, url: "https://agent.example.com" });
 * agent.use(mcp({ url: "https://mcp.example.com/mcp", oauth: oauth(env) }));
 */
export function mcpOAuth({ binding, ...settings }: McpOAuthOptions): McpOAuth {
  checkBinding(binding, "the credentials");
  return createOAuth(settings, (userKey, call) => callObject(binding, userKey, call));
}

type Args<Method extends keyof CredentialsApi> = Parameters<CredentialsApi[Method]>;
type Result<Method extends keyof CredentialsApi> = ReturnType<CredentialsApi[Method]>;

/**
 * One user's tokens for MCP servers, and their sign-ins that are under way. Extend it, and give the class SQLite
 * storage. It owns the object's storage and its alarm. Its methods are turnlog's own: apps use `oauth.connections`.
 *
 * @example
 * export class Credentials extends CredentialsObject<Env> {
 *   protected override readonly conversations = this.env.CONVERSATION;
 * }
 */
export abstract class CredentialsObject<Env = unknown> extends DurableObject<Env> implements CredentialsApi {
  /** The binding of your `ConversationObject`, through which a waiting call is told that its user has signed in. */
  protected abstract readonly conversations: ConversationBinding;
  #loaded: Credentials | undefined;

  /** This is not done in the constructor, where the subclass's fields are not set yet. */
  get #credentials(): Credentials {
    const { storage } = this.ctx;
    const conversations = checkBinding(this.conversations, "`conversations` in your CredentialsObject");
    this.#loaded ??= new Credentials({
      storage: storage.kv,
      fetch: (url, init) => fetch(url, init),
      answer: (call, error) =>
        answerCall(conversation(conversations, { owner: call.owner, id: call.conversationId }), call, error),
      // The output gate waits for these writes, and resets the object if one fails.
      setAlarm: (time) => void (time === undefined ? storage.deleteAlarm() : storage.setAlarm(time)),
      clear: () => void Promise.all([storage.deleteAlarm(), storage.deleteAll()]),
    });
    return this.#loaded;
  }

  // RPC reaches only the methods of the prototype, so each is spelled out.
  token(...args: Args<"token">): Result<"token"> {
    return this.#credentials.token(...args);
  }
  begin(...args: Args<"begin">): Result<"begin"> {
    return this.#credentials.begin(...args);
  }
  wait(...args: Args<"wait">): Result<"wait"> {
    return this.#credentials.wait(...args);
  }
  open(...args: Args<"open">): Result<"open"> {
    return this.#credentials.open(...args);
  }
  receive(...args: Args<"receive">): Result<"receive"> {
    return this.#credentials.receive(...args);
  }
  confirm(...args: Args<"confirm">): Result<"confirm"> {
    return this.#credentials.confirm(...args);
  }
  list(): Result<"list"> {
    return this.#credentials.list();
  }
  signOut(...args: Args<"signOut">): Result<"signOut"> {
    return this.#credentials.signOut(...args);
  }
  erase(): Result<"erase"> {
    return this.#credentials.erase();
  }
  override alarm(): Promise<void> {
    return this.#credentials.alarm();
  }
}
