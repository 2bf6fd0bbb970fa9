import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { HTTPException } from "hono/http-exception";
import { Agent, chatCompletionsModel, TurnlogError } from "turnlog";
import { type ConversationBinding, ConversationObject, conversation } from "turnlog/worker";
import * as z from "zod";

interface Env {
  CONVERSATION: ConversationBinding;
  WEBHOOK_SECRET?: string;
  REPLY_URL: string;
  OPENAI_API_KEY?: string;
  OPENAI_BASE_URL?: string;
  OPENAI_MODEL: string;
}

const Delivery = z.object({ id: z.string(), thread: z.string(), text: z.string() });

export class Conversation extends ConversationObject<Env> {
  createAgent(): Agent {
    const { REPLY_URL, OPENAI_API_KEY: apiKey, OPENAI_BASE_URL: baseURL, OPENAI_MODEL: model } = this.env;
    const agent = new Agent({
      model: chatCompletionsModel({ model, baseURL, apiKey, contextWindow: 128_000 }),
      instructions: "You answer questions in a team's chat, briefly.",
    });

    // This runs at least once, so the receiver gets a key by which to drop a repeat.
    agent.onTurnEnd(async ({ result, context }) => {
      const text = result.reason === "completed" ? result.content : "Sorry, I could not answer that.";
      const response = await fetch(REPLY_URL, {
        method: "POST",
        headers: { "Content-Type": "application/json", "Idempotency-Key": encodeURIComponent(result.turn) },
        body: JSON.stringify({ thread: context.conversationId, text }),
        signal: context.signal,
      });
      if (!response.ok) throw new Error(`The reply got status ${response.status}.`);
    });
    return agent;
  }
}

async function isSigned(body: ArrayBuffer, signature: string, secret: string | undefined): Promise<boolean> {
  if (!secret) return false;
  const hmac = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", new TextEncoder().encode(secret), hmac, false, ["verify"]);
  const bytes = Uint8Array.from(signature.match(/../g) ?? [], (pair) => Number.parseInt(pair, 16));
  return crypto.subtle.verify(hmac, key, bytes, body);
}

const app = new Hono<{ Bindings: Env }>();

app.post("/webhook", bodyLimit({ maxSize: 100_000 }), async (c) => {
  const body = await c.req.arrayBuffer();
  if (!(await isSigned(body, c.req.header("X-Signature") ?? "", c.env.WEBHOOK_SECRET))) {
    return c.text("X-Signature: not valid.", 401);
  }
  const { data } = Delivery.safeParse(await c.req.json().catch(() => undefined));
  if (!data) return c.text('Expected { "id", "thread", "text" }.', 400);

  // The delivery's id is the message's, so a repeat runs nothing. `send` resolves once the message is stored.
  const thread = conversation(c.env.CONVERSATION, { owner: "bot", id: data.thread });
  return c.json(await thread.send({ id: data.id, content: data.text }), 202);
});

app.onError((error, c) => {
  if (error instanceof TurnlogError) return c.text(error.message, error.status);
  if (error instanceof HTTPException) return error.getResponse();
  throw error;
});

export default app;
