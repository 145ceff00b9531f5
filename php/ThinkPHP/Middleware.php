<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use Baton\QueueFullException;
use Baton\Support\Busy;
use Baton\TimeoutException;
use think\exception\Handle;
use think\exception\HttpException;
use think\Response;

/** @internal ThinkPHP's middleware stack, in which a busy lock that nobody catches is a 409 or 429. */
class Middleware extends \think\Middleware
{
    /** @param \think\Request $passable */
    public function handleException($passable, \Throwable $e): Response
    {
        if (!$e instanceof TimeoutException && !$e instanceof QueueFullException) {
            return parent::handleException($passable, $e);
        }
        // The application's handler may have an answer of its own.
        $response = $this->app->make(Handle::class)->render($passable, $e);
        return $response->getCode() === 500
            ? parent::handleException($passable, self::exception(Busy::status($e), $e))
            : $response;
    }

    public static function exception(int $status, \RuntimeException $cause): HttpException
    {
        return new HttpException($status, Busy::MESSAGE, $cause, Busy::HEADERS);
    }
}
