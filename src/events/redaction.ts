import * as z from "zod";

export const REDACTION_EVENTS = [z.object({ type: z.literal("Redacted"), by: z.string() })] as const;
