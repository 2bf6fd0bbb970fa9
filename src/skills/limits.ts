const MI = 1024 * 1024;

export const SKILL_LIMITS = {
  /** Twice what the format allows, because published skills exceed that. */
  nameChars: 128,
  /** The model sees this much of a description, which is the format's limit. */
  descriptionChars: 1_024,
  /** The default for `maxListTokens`. */
  listTokens: 10_000,
  /** The list of skills never takes more than this share of the model's context window. */
  listShare: 0.1,
  /** The most files that a skill's instructions end with. */
  listedFiles: 100,
  /** The most skills that are suggested for an unknown name. */
  suggestions: 10,
  /** How much parsed front matter an isolate remembers. */
  cachedFrontMatterChars: 4 * MI,
  /** How much an isolate remembers of what it has read from one bucket. */
  cachedBucketBytes: 16 * MI,
} as const;
