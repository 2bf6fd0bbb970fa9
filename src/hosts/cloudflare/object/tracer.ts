import { tracing } from "cloudflare:workers";
import type { Tracer } from "../../../kernel/host.ts";
import { ModelError } from "../../../models/model.ts";

/** Records Workers spans. Only an exception's kind is recorded, because its text may hold users' content. */
export const tracer: Tracer = {
  isOn: () => tracing.getActiveSpan()?.isTraced === true,
  trace: (name, attributes, work) =>
    tracing.enterSpan(name, async (span) => {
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
    }),
};
