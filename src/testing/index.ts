// For testing agents in any JavaScript runtime, with no network.
export { checkLog } from "./check-log.ts";
export { type ScriptedModel, type ScriptedReply, type ScriptFunction, scriptedModel } from "./scripted-model.ts";
export { type TestConversation, type TestConversationOptions, testConversation } from "./test-conversation.ts";
