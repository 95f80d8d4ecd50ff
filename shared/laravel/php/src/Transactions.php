<?php

declare(strict_types=1);

namespace LambdaJobs;

final class Transactions
{
    /** What a job left open would be rolled back when the request ends, and with it whatever is written after the job. */
    public static function rollBack(): void
    {
        foreach (app()->bound('db') ? app('db')->getConnections() : [] as $connection) {
            $connection->rollBack(0);
        }
    }
}
