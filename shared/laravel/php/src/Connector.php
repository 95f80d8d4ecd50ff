<?php

declare(strict_types=1);

namespace LambdaJobs;

use Illuminate\Queue\Connectors\SqsConnector;

/** The queue driver `lambda-jobs`. It takes the settings of `sqs`, and `queues`. */
final class Connector extends SqsConnector
{
    /** @param array<string, mixed> $config */
    public function connect(array $config): SharedQueue
    {
        return new SharedQueue(parent::connect(array_diff_key($config, ['queues' => null])), $config['queues'] ?? []);
    }
}
