# The roles of cluster.yaml's nodes. Ray's own role is for the head alone, and cannot give a worker one. Once:
#   aws cloudformation deploy --template-file cluster/aws-roles.yaml --stack-name oppo-dist \
#     --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=BUCKET
# This file has never been deployed on AWS.
AWSTemplateFormatVersion: "2010-09-09"
Description: Roles for the nodes of an oppo-dist cluster

Parameters:
  Bucket:
    Type: String
    Description: The name of the bucket that holds the runs, without s3://
    AllowedPattern: "[a-z0-9.-]+"

Resources:
  UseBucket:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket", "s3:GetBucketLocation"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}"}
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}/*"}

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [{Ref: UseBucket}]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns:
        - Ref: UseBucket
        - Fn::Sub: arn:${AWS::Partition}:iam::aws:policy/AmazonEC2FullAccess
      Policies:
        - PolicyName: start-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["iam:PassRole"]
                Resource: {"Fn::GetAtt": [WorkerRole, Arn]}
              - Effect: Allow # To look up the image.
                Action: ["ssm:GetParameters"]
                Resource: {"Fn::Sub": "arn:${AWS::Partition}:ssm:*::parameter/aws/service/*"}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: oppo-dist-worker, Roles: [{Ref: WorkerRole}]}

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: oppo-dist-head, Roles: [{Ref: HeadRole}]}
