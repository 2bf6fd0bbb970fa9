import type { Conversation } from "../conversation/conversation.ts";
import { combine, type Features } from "../conversation/feature.ts";
import { redaction } from "./redaction/index.ts";

/** Every conversation has all of these. */
export const FEATURES: Features<Conversation> = combine([redaction]);
