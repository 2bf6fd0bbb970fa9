// Anthropic's Messages API, as far as the benchmark's providers speak it.

export interface Block {
  type?: string;
  text?: string;
  /** Of a `tool_result`. */
  content?: string;
  cache_control?: object;
}

export interface MessagesRequest {
  tools?: Block[];
  system?: Block[];
  messages: { role: string; content: Block[] }[];
  /** Marks the last block. */
  cache_control?: object;
}

/** Text, or a call's arguments, in the pieces in which it is streamed. */
export interface ReplyBlock {
  pieces: string[];
  call?: { id: string; name: string };
}

/** The events of a streamed reply. */
export function* messageEvents(id: string, blocks: ReplyBlock[], inputTokens: number): Generator<object> {
  const usage = { input_tokens: inputTokens, output_tokens: 1 };
  yield { type: "message_start", message: { id: `msg_${id}`, role: "assistant", model: "claude-sonnet-5", usage } };
  for (const [index, { pieces, call }] of blocks.entries()) {
    const content_block = call ? { type: "tool_use", ...call, input: {} } : { type: "text", text: "" };
    yield { type: "content_block_start", index, content_block };
    for (const piece of pieces) {
      const delta = call ? { type: "input_json_delta", partial_json: piece } : { type: "text_delta", text: piece };
      yield { type: "content_block_delta", index, delta };
    }
    yield { type: "content_block_stop", index };
  }
  const stop_reason = blocks.some(({ call }) => call) ? "tool_use" : "end_turn";
  const output_tokens = Math.ceil(blocks.flatMap(({ pieces }) => pieces).join("").length / 4);
  yield { type: "message_delta", delta: { stop_reason }, usage: { output_tokens } };
  yield { type: "message_stop" };
}
