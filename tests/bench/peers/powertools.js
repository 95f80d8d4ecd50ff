// Powertools Batch for TypeScript, on a bare Runtime API loop that is lighter than Lambda's own.
import http from 'node:http';
import { BatchProcessor, EventType, SqsFifoPartialProcessorAsync, processPartialResponse } from '@aws-lambda-powertools/batch';

const standard = new BatchProcessor(EventType.SQS);
const fifo = new SqsFifoPartialProcessorAsync();
const agent = new http.Agent({ keepAlive: true, noDelay: true });

async function run(record) {
  const { data } = JSON.parse(record.body);
  if (data.sleep_ms) await new Promise((done) => setTimeout(done, data.sleep_ms));
  if (data.lines.reduce((sum, line) => sum + line.quantity * line.cents, 0) < 0) throw new Error('negative');
}

function call(method, path, body) {
  const url = `http://${process.env.AWS_LAMBDA_RUNTIME_API}/2018-06-01/runtime/invocation/${path}`;
  return new Promise((resolve) => {
    http.request(url, { method, agent }, (response) => {
      const chunks = [];
      response.on('data', (chunk) => chunks.push(chunk));
      response.on('end', () => resolve([response.headers['lambda-runtime-aws-request-id'], Buffer.concat(chunks)]));
    }).end(body);
  });
}

for (;;) {
  const [id, body] = await call('GET', 'next');
  const event = JSON.parse(body);
  const processor = event.Records[0].eventSourceARN.endsWith('.fifo') ? fifo : standard;
  const options = processor === fifo ? { skipGroupOnError: true } : {};
  await call('POST', `${id}/response`, JSON.stringify(await processPartialResponse(event, run, processor, options)));
}
