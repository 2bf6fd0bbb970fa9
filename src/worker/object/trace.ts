import { tracing } from "cloudflare:workers";
import type { Span, SpanAttributes } from "../../conversation/host.ts";
import { ModelError } from "../../models/model.ts";

/** Runs `work` in a Workers span. Of an exception only the kind is recorded, since its text may hold content. */
export function trace<T>(name: string, attributes: SpanAttributes, work: (span: Span) => Promise<T>): Promise<T> {
  return tracing.enterSpan(name, async (span) => {
    if (!span.isTraced) return work(UNTRACED);
    span.setAttributes(attributes);
    try {
      return await work(span);
    } catch (error) {
      span.setAttribute(
        "error.type",
        error instanceof ModelError ? error.code : error instanceof Error ? error.name : "_OTHER",
      );
      throw error;
    }
  });
}

const UNTRACED: Span = { setAttributes() {} };
