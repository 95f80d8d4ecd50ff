<?php

declare(strict_types=1);

namespace LambdaJobs;

use Illuminate\Queue\SqsQueue;
use InvalidArgumentException;

/** Laravel's SQS queue, for the driver `lambda-jobs`: every name that onQueue() gives goes to the connection's own queue. */
final class SharedQueue extends SqsQueue
{
    /** The payload's key for that name. */
    public const NAME_KEY = 'laravelQueue';

    /** @param array<string, string> $urls The names that have queues of their own. */
    public function __construct(SqsQueue $plain, private array $urls)
    {
        // Its constructor differs between versions.
        foreach (get_object_vars($plain) as $name => $value) {
            $this->$name = $value;
        }
    }

    public function getQueue(mixed $queue): string
    {
        $name = (string) ($queue->value ?? $queue);
        if (isset($this->urls[$name]) || filter_var($name, FILTER_VALIDATE_URL)) {
            return $this->urls[$name] ?? $name;
        }
        $shared = parent::getQueue(null);
        if (str_ends_with($name, '.fifo') && ! str_ends_with($shared, '.fifo')) {
            throw new InvalidArgumentException("The queue $name would lose its order; give its URL under 'queues' in config/queue.php.");
        }

        return $shared;
    }

    public function clear(mixed $queue = null): int
    {
        if ($this->getQueue($queue) === parent::getQueue(null)) {
            throw new InvalidArgumentException('That queue holds the jobs of every name; use `jobs cancel` to drop some of them.');
        }

        return parent::clear($queue);
    }

    /** @return array<string, mixed> */
    protected function createPayloadArray(mixed $job, mixed $queue, mixed $data = ''): array
    {
        return parent::createPayloadArray($job, $queue, $data) + [self::NAME_KEY => (string) ($queue->value ?? $queue)];
    }
}
