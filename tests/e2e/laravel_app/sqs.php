<?php

// Debian has no AWS SDK for PHP. This takes the place of its client, and the tests carry over what it is sent.

declare(strict_types=1);

namespace Aws\Sqs;

use Illuminate\Support\Collection;

final class SqsClient
{
    /** @param array<string, mixed> $message */
    public function sendMessage(array $message): Collection
    {
        \App\note(json_encode($message), 'sent');

        return new Collection(['MessageId' => 'id']);
    }

    /** @param array<string, mixed> $call */
    public function sendMessageBatch(array $call): Collection
    {
        array_map(fn (array $entry) => $this->sendMessage($entry + ['QueueUrl' => $call['QueueUrl']]), $call['Entries']);

        return new Collection();
    }
}
