console.log(`${await simulate(seed, Math.ceil(scripts / 4), { kind: familyScripts })} with jobs and sub-agents held.`);
