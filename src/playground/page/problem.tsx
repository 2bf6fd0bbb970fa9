import type { VNode } from "preact";

/** Something that went wrong, with a way to try it again if there is one. */
export function Problem({ text, onRetry }: { text: string | undefined; onRetry?: () => unknown }): VNode | null {
  if (text === undefined) return null;
  return (
    <p role="alert" class="notice bad">
      <span>{text}</span>
      {onRetry && (
        <button type="button" onClick={onRetry}>
          Try again
        </button>
      )}
    </p>
  );
}
