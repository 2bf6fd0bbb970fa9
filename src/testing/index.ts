// For testing agents in any JavaScript runtime, with no network.

export type { DivergenceKind } from "./replay/compare.ts";
export { type Divergence, type ReplayedTurn, type ReplayOptions, replay, type TurnSummary } from "./replay/replay.ts";
export { type ScriptedModel, type ScriptedReply, type ScriptFunction, scriptedModel } from "./scripted-model.ts";
export {
  checkLog,
  type TestConversation,
  type TestConversationOptions,
  testConversation,
} from "./test-conversation.ts";
