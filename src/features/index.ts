import type { Conversation } from "../kernel/conversation.ts";
import { combine, type Features } from "../kernel/feature.ts";
import { recovery } from "./recovery/index.ts";
import { redaction } from "./redaction/index.ts";
import { usage } from "./usage/index.ts";

/** Every conversation has all of these. */
export const FEATURES: Features<Conversation> = combine([recovery, usage, redaction]);
