// A BullMQ flow: node bullmq.js REDIS_PORT CHILDREN AT_ONCE. Prints the seconds from adding it until its parent has run.
import { FlowProducer, Worker } from 'bullmq';

const [port, count, concurrency] = process.argv.slice(2).map(Number);
const connection = { host: '127.0.0.1', port };
const parentRan = Promise.withResolvers();
const worker = new Worker('jobs', async (job) => job.name === 'parent' && parentRan.resolve(), { connection, concurrency });
const producer = new FlowProducer({ connection });
await Promise.all([worker.waitUntilReady(), producer.waitUntilReady()]);

const began = performance.now();
const children = Array.from({ length: count }, (_, n) => ({ name: 'child', queueName: 'jobs', data: { n } }));
await producer.add({ name: 'parent', queueName: 'jobs', children });
await parentRan.promise;
console.log((performance.now() - began) / 1000);
await Promise.all([worker.close(), producer.close()]);
