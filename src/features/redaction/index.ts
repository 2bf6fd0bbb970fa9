import type { Conversation } from "../../conversation/conversation.ts";
import type { Feature } from "../../conversation/feature.ts";

export const redaction: Feature<Conversation> = {};
