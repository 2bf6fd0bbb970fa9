// Instructions that the model loads when it needs them, in the Agent Skills format.
export { type SkillBucket, type SkillsInBucketOptions, skillsInBucket } from "./bucket.ts";
export { type SkillsOptions, skills } from "./bundle.ts";
export type { SkillFile, SkillFiles } from "./files.ts";
export { skillsInFolder } from "./folder.ts";
