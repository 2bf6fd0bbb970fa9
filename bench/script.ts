export const PHOTO_BYTES = 3_000_000;

/** The reply that a turn asks the provider for. */
export interface Reply {
  deltas: number;
  /** The pause between deltas. */
  gapMs?: number;
  /** Steps that each call the tool once, before the step with the text. */
  toolSteps?: number;
  /** The provider's pause before each step. */
  thinkMs?: number;
  /** The whole photos that the request must hold at least. */
  photos?: number;
  /** Stop halfway until the provider is told to go on. */
  pause?: boolean;
  /** Makes the agent of `workers/wide.ts` prune to fit, so the provider takes any history. */
  contextWindow?: number;
}

/** A user message is a script as JSON, so the provider needs no state to answer it. */
export interface Script extends Reply {
  /** Unique to the turn and part of its reply, so that a reply sent to the wrong client is caught. */
  tag: string;
  /** The finished turns that the request's history must hold. */
  earlierTurns: number;
}

/** The pieces of a script's reply. Each is numbered, so that a loss, a repeat or a swap changes the text. */
export function deltasOf({ deltas, tag }: Script): string[] {
  return Array.from({ length: deltas }, (_, index) => (index === 0 ? tag : ` w${index}`));
}
