// sqs-consumer draining a queue: node consumer.js CONSUMERS BATCH. Each consumer runs its batch side by side.
import { SQSClient } from '@aws-sdk/client-sqs';
import { Consumer } from 'sqs-consumer';

const sqs = new SQSClient({});

async function run(message) {
  const { data } = JSON.parse(message.Body);
  if (data.sleep_ms) await new Promise((done) => setTimeout(done, data.sleep_ms));
  return message;
}

for (let count = 0; count < Number(process.argv[2]); count += 1) {
  const handleMessageBatch = (messages) => Promise.all(messages.map(run));
  Consumer.create({ sqs, queueUrl: process.env.JOBS_QUEUE_URL, batchSize: Number(process.argv[3]), handleMessageBatch }).start();
}
