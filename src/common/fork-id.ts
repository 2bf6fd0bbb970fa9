/** How an id that was generated for a fork ends. The playground shares this file. */
export const GENERATED_SUFFIX = /~[0-9a-f]{12}$/;
