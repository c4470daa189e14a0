// Records a raise, then reads the present and two kinds of past.
// Start `telha serve`, install @telha/sdk, and run: npx tsx quickstart.mts

import { connect } from "@telha/sdk";

interface Person {
  name: string;
  salary: number;
}

const telha = connect({ tenant: "quickstart" });

const validTime = { start: new Date("2020-01-01") };
const hired = await telha.batch({
  records: [
    { id: "Company/acme", labels: ["Company"], properties: { name: "Acme" }, validTime, upsert: true },
    {
      id: "Person/ana",
      labels: ["Person"],
      properties: { name: "Ana", salary: 6000 },
      relationships: [{ type: "WORKS_AT", targetId: "Company/acme" }],
      validTime,
      upsert: true,
    },
  ],
});

// We learn only now of a raise that took effect in 2023.
await telha.records.patch<Person>("Person/ana", { salary: 6500 }, { validTime: { start: "2023-01-01" } });

const wellPaid = telha.query<Person>({
  find: "Person",
  where: { salary: { $gt: 6200 } },
  expand: [{ type: "WORKS_AT" }],
});
for await (const { properties, related } of wellPaid) {
  const employer = related?.[0]?.records[0]?.properties.name;
  console.log(properties.name, "earns", properties.salary, "at", employer);
}

const in2021 = await telha.records.get<Person>("Person/ana", { atValidTime: "2021-06-01" });
console.log("In 2021 she earned", in2021?.properties.salary);

const asKnownThen = await telha.records.get<Person>("Person/ana", { atTxTime: hired.txTime });
console.log("Before the raise was recorded, we thought she earned", asKnownThen?.properties.salary);

for await (const difference of telha.compare({ baseline: { atTxTime: hired.txTime }, comparison: {} })) {
  if (difference.kind !== "modified") continue;
  for (const { path, before, after } of difference.changes) console.log(`${path}:`, before, "->", after);
}
